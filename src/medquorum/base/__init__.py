"""Errors, files, the home folder and the machine: what every other package leans on."""
