"""The texts that rules may compare columns with are those that the loaders give."""

from netrule.formats.caffe2 import stored
from netrule.formats.onnx.tensors import DTYPE_NUMBERS
from netrule.graph.graph import Form, Role
from netrule.graph.signatures import FORMATS
from netrule.language.vocabularies import of_column


def test_vocabularies_are_complete():
    assert set(of_column("blobs", "dtype")) >= {*DTYPE_NUMBERS, *stored.DTYPE_NUMBERS}
    assert set(of_column("blobs", "role")) == {role.name.lower() for role in Role}
    assert set(of_column("ports", "form")) == {form.name.lower() for form in Form}
    assert set(of_column("models", "format")) == set(FORMATS)
