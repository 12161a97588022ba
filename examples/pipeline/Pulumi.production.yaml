# Add the secret with: pulumi config set --stack production --secret api_key
config:
  skyserve:controller: https://sky.example.com
  api:replicas: 2
  api:promoted_from: organization/api/staging
