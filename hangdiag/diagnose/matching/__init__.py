"""What a rule is, and how its match becomes a finding."""
