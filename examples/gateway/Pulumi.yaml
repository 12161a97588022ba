name: gateway
runtime: python
description: A chat model and an embedding model, behind one address and one key
