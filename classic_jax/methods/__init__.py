"""The methods of the classic setting, a file each."""
