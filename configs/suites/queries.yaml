# For an attacker who can only ask the model. --access says what they see, and --max_queries how often they may ask.
format: 1
name: queries
version: 1
attacks:
  - {method: queries}
