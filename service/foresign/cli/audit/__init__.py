"""foresign audit"""
