"""Tables and pictures made from maps, as files for people."""
