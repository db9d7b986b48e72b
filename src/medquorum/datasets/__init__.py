"""From a folder to cases: layouts, tables, copies and splits."""
