# A CredentialTemplate has a Credential's schema, with two changes that no marker can express.

# The root is the selected Secret, so from is not required.
/^ *- from$/d

# A value with a variable need not fit its field's pattern. The broker checks what it yields.
s/^\( *pattern: \)/\1\\$\\(|/
