"""The log in files for others: auditors, spreadsheets and a SIEM."""
