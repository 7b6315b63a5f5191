"""The boundary where what users pass is checked and converted."""
