"""Audits: clips that a person counts, to tell how accurate a device's counts are."""
