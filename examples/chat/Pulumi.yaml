name: chat
runtime: python
description: A small chat model behind a gateway, with a check
