"""What a change will do, decided and put into words with no call to a controller."""
