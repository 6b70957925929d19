"""One file per stored format version. Append new ones; never edit a released one."""
