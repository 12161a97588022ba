# Add the secret with: pulumi config set --stack staging --secret api_key
config:
  skyserve:controller: https://sky.staging.example.com
  api:replicas: 1
