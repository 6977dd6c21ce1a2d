"""Clang's tree of a final text, read through libclang and nothing of the checker's."""

import ctypes
import re
from functools import cache, cached_property
from pathlib import Path

from clang import cindex
from clang.cindex import CursorKind, TypeKind

_FILE = "final.cl"
_ARRAYS = (TypeKind.CONSTANTARRAY, TypeKind.INCOMPLETEARRAY)
_LENIENT = ("incompatible-pointer-types", "int-conversion", "implicit-int", "return-mismatch", "return-type")
_SPACES = {1: "global", 2: "local", 3: "constant"}
_LANE_NAMES = re.compile(rb"[\s)]*(?:\.|->)\s*(\w+)")
_CONTINUE = 1
_VISITOR = ctypes.CFUNCTYPE(ctypes.c_int, cindex.Cursor, cindex.Cursor, ctypes.py_object)


class Unreadable(Exception):
    pass


@cache
def _function(name, result, *parameters):
    """The bindings lack some of these, and make the rest several times slower."""
    return ctypes.CFUNCTYPE(result, *parameters)((f"clang_{name}", cindex.conf.lib))


@_VISITOR
def _collect(child, _parent, children):
    children.append(child)
    return _CONTINUE


class Type:
    def __init__(self, written):
        self._written, self._type = written, written.get_canonical()
        self.kind = self._type.kind
        self.is_array, self.is_pointer = self.kind in _ARRAYS, self.kind == TypeKind.POINTER
        self.is_vector = self.kind in (TypeKind.EXTVECTOR, TypeKind.VECTOR)

    @cached_property
    def size(self):
        return self._type.get_size()

    @property
    def alignment(self):
        return self._written.get_align()

    @property
    def length(self):
        return 0 if self.kind == TypeKind.INCOMPLETEARRAY else self._type.element_count

    @cached_property
    def element(self):
        """Of a pointer, an array or a vector."""
        return Type(self._type.get_pointee() if self.is_pointer else self._type.element_type)

    @property
    def space(self):
        return _SPACES.get(self._type.get_address_space(), "private")

    @property
    def is_image(self):
        return "image" in self._type.spelling and self.kind.name.startswith("OCL")


class Node:
    def __init__(self, cursor, text):
        cursor._tu = text.unit
        self._cursor, self._text, self.kind = cursor, text, cursor.kind

    def _related(self, name):
        cursor = _function(name, cindex.Cursor, cindex.Cursor)(self._cursor)
        return None if cursor._kind_id == CursorKind.INVALID_FILE.value else Node(cursor, self._text)

    @cached_property
    def children(self):
        found = []
        _function("visitChildren", ctypes.c_uint, cindex.Cursor, _VISITOR, ctypes.py_object)(
            self._cursor, _collect, found
        )
        return [Node(child, self._text) for child in found]

    @cached_property
    def type(self):
        found = _function("getCursorType", cindex.Type, cindex.Cursor)(self._cursor)
        if (key := found.data[0]) not in self._text.types:
            found._tu = self._text.unit
            self._text.types[key] = Type(found)
        return self._text.types[key]

    @cached_property
    def name(self):
        return self._cursor.spelling

    @cached_property
    def declaration(self):
        """One object for each declaration, so that they can be compared."""
        found = self._related("getCursorReferenced")
        return found and self._text.declarations.setdefault(found._cursor.data[0], found)

    @property
    def space(self):
        """Of a variable. A parameter that is written as an array shows the space that it points to."""
        return "private" if self.kind == CursorKind.PARM_DECL else self.type.space

    @property
    def initialiser(self):
        return self._related("Cursor_getVarDeclInitializer")

    @property
    def definition(self):
        return self._related("getCursorDefinition")

    @property
    def operator(self):
        arity = "Unary" if self.kind == CursorKind.UNARY_OPERATOR else "Binary"
        return _operator(arity, _function(f"getCursor{arity}OperatorKind", ctypes.c_int, cindex.Cursor)(self._cursor))

    @property
    def integer(self):
        result = _function("Cursor_Evaluate", ctypes.c_void_p, cindex.Cursor)(self._cursor)
        if not result:
            return None
        value = _function("EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)(result)
        _function("EvalResult_dispose", None, ctypes.c_void_p)(result)
        return value

    @property
    def lane_names(self):
        """Libclang shows a swizzle just as it does an implicit cast, so only the text tells them apart."""
        match = _LANE_NAMES.fullmatch(self._text.source, self.children[-1]._end, self._end)
        return match and match[1].decode()

    @property
    def _end(self):
        return _offset(self._cursor.extent.end)

    @property
    def is_last_member(self):
        if self.kind != CursorKind.MEMBER_REF_EXPR:
            return False
        field = self._cursor.referenced
        return [*field.semantic_parent.type.get_fields()][-1] == field

    def __str__(self):
        return self._text.source[_offset(self._cursor.extent.start) : self._end][:200].decode(errors="replace")


def _offset(location):
    """Inside a macro's argument, where the argument is written."""
    offset, unused = ctypes.c_uint(), [ctypes.c_void_p] * 4
    _function("getFileLocation", None, cindex.SourceLocation, *unused)(location, None, None, None, ctypes.byref(offset))
    return offset.value


@cache
def _operator(arity, number):
    spelling = _function(f"get{arity}OperatorKindSpelling", cindex._CXString, ctypes.c_int)(number)
    return cindex._CXString.from_result(spelling)


class Text:
    """`features` are the device's extensions and optional features."""

    def __init__(self, source, standard, features):
        self.source, self.types, self.declarations = source.encode(), {}, {}
        headers = Path(cindex.Config.resource_dir, "include")
        standard = min(standard, "CL3.0")  # The latest that clang knows.
        arguments = ["-x", "cl", f"-cl-std={standard}", "-target", "spir64", "-nostdinc", "-cl-no-stdinc", "-w"]
        arguments += ["-fbracket-depth=4096", *(f"-Wno-{warning}" for warning in _LENIENT)]
        lacked = [name for name in ("__opencl_c_generic_address_space",) if name not in features]
        lacked += ["__opencl_c_pipes", "__opencl_c_device_enqueue"] if lacked else []
        arguments += ["-Xclang", f"-cl-ext={','.join(['+all', *(f'-{name}' for name in lacked)])}"]
        quick = ["-Xclang", "-fdeclare-opencl-builtins", "-include", str(headers / "opencl-c-base.h")]
        # Only the slow header has the vendors' built-ins.
        for built_ins in (quick, ["-D__opencl_c_images=1", "-include", str(headers / "opencl-c.h")]):
            files = [("half.h", "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"), (_FILE, source)]
            files = [(f"/audit/{name}", text) for name, text in files]
            everything = [*arguments, *built_ins, "-include", files[0][0]]
            self.unit = cindex.Index.create().parse(files[1][0], everything, files)
            if not (errors := [each for each in self.unit.diagnostics if each.severity >= each.Error]):
                return
        raise Unreadable(errors[0].spelling)

    def functions(self):
        """Each that has a body here, with that body."""
        for node in Node(self.unit.cursor, self).children:
            if node.kind == CursorKind.FUNCTION_DECL and node._cursor.is_definition():
                yield node
