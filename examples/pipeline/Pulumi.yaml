name: api
runtime: python
description: One service in staging and in production
