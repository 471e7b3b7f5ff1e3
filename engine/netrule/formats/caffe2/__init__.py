"""Caffe2 NetDef files."""
