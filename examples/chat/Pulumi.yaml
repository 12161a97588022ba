name: chat
runtime: python
description: A chat model whose new versions are compared with the live one
