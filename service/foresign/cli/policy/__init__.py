"""foresign policy"""
