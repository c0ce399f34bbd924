"""Reading a function's bytecode: whether it only computes, and which outside names it uses."""

import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

from headrace._core.vectorise.stand_ins import Unsupported

KNOWN_VERSIONS = {(3, 11), (3, 12), (3, 13), (3, 14)}

# They act only on the stack, on local variables, and on objects through their operators.
_HARMLESS = """
    BINARY_OP BINARY_SLICE BINARY_SUBSCR BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET
    BUILD_SLICE BUILD_STRING BUILD_TUPLE CALL CALL_FUNCTION_EX CALL_KW COMPARE_OP CONTAINS_OP
    CONVERT_VALUE COPY COPY_FREE_VARS DELETE_FAST DELETE_SUBSCR DICT_MERGE DICT_UPDATE END_FOR
    FORMAT_SIMPLE FORMAT_VALUE FORMAT_WITH_SPEC FOR_ITER GET_ITER JUMP_BACKWARD
    JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES
    LIST_APPEND LIST_EXTEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_CLOSURE LOAD_COMMON_CONSTANT
    LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_FAST_AND_CLEAR LOAD_FAST_BORROW
    LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_FAST_CHECK LOAD_FAST_LOAD_FAST LOAD_GLOBAL
    LOAD_SMALL_INT MAKE_CELL MAKE_FUNCTION MAP_ADD NOP NOT_TAKEN POP_ITER
    POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE POP_JUMP_BACKWARD_IF_NOT_NONE
    POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE POP_JUMP_FORWARD_IF_NONE
    POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_JUMP_IF_FALSE POP_JUMP_IF_NONE
    POP_JUMP_IF_NOT_NONE POP_JUMP_IF_TRUE POP_TOP PRECALL PUSH_NULL RAISE_VARARGS RERAISE RESUME
    RETURN_CONST RETURN_GENERATOR RETURN_VALUE SET_ADD SET_FUNCTION_ATTRIBUTE SET_UPDATE
    STORE_DEREF STORE_FAST STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST STORE_SLICE STORE_SUBSCR SWAP
    TO_BOOL UNARY_INVERT UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE
    YIELD_VALUE INTRINSIC_LIST_TO_TUPLE INTRINSIC_STOPITERATION_ERROR INTRINSIC_UNARY_POSITIVE
"""
_ALLOWED = frozenset(_HARMLESS.split())
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD")
_IN_WORDS = {
    "STORE_GLOBAL": "assigns to a global",
    "STORE_ATTR": "assigns to an attribute",
    "IMPORT_NAME": "imports a module",
    "PUSH_EXC_INFO": "has a try block",
    "BEFORE_WITH": "has a with block",
    "LOAD_SPECIAL": "has a with block",
    "IS_OP": "uses `is` on something other than None",
}


class Use(NamedTuple):
    """A name with the attributes that follow it, such as `np.linalg.norm`."""

    scope: str  # "global", "closure", "self", or "" for attributes of a computed value.
    name: str
    attributes: list[str]
    line: int


def place(code: CodeType, line: int) -> str:
    return f"line {line} of {code.co_name}"


@functools.lru_cache(maxsize=1024)
def uses(code: CodeType, is_method: bool) -> list[Use] | str:
    """The uses in `code` and in the functions that it defines, or why it may have an effect."""
    if sys.version_info[:2] not in KNOWN_VERSIONS or sys.implementation.name != "cpython":
        return "the bytecode of this version of Python is not known"
    scopes = dict.fromkeys(code.co_freevars, "closure")
    if is_method and code.co_argcount:
        scopes[code.co_varnames[0]] = "self"
    try:
        return list(_uses(code, scopes))
    except Unsupported as refusal:
        return str(refusal)


def steps(code: CodeType) -> Iterator[tuple[dis.Instruction, dis.Instruction | None]]:
    """Each instruction with the one before it, or with None if a jump can also lead to it."""
    before = None
    for step in dis.get_instructions(code):
        before = None if step.is_jump_target else before
        if step.opname != "EXTENDED_ARG":
            yield step, before
            before = step


def _uses(code: CodeType, scopes: dict[str, str]) -> Iterator[Use]:
    line, current = code.co_firstlineno, None
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise Unsupported(f"{place(code, line)} is async")
    for step, before in steps(code):
        line = (step.positions and step.positions.lineno) or line
        name = step.argrepr if step.opname == "CALL_INTRINSIC_1" else step.opname
        if name in _ATTRIBUTES and current and before:
            current.attributes.append(step.argval)
            continue
        if current:
            yield current
        current = None
        variables = step.argval if type(step.argval) is tuple else (step.argval,)
        if name in _ATTRIBUTES:
            current = Use("", "", [step.argval], line)
        elif name == "LOAD_GLOBAL":
            current = Use("global", step.argval, [], line)
        elif name not in _ALLOWED and not (name == "IS_OP" and _is_singleton(before)):
            action = _IN_WORDS.get(name, f"needs the instruction {name}")
            raise Unsupported(f"{place(code, line)} {action}")
        elif name.endswith("DEREF") or "_FAST" in name:
            stored = variables[:1] if name.endswith("_LOAD_FAST") else variables
            if name.startswith("STORE") and (outer := scopes.keys() & stored):
                raise Unsupported(f"{place(code, line)} assigns to {outer.pop()}")
            scope = scopes.get(variables[-1])
            if (name == "LOAD_DEREF" and scope) or ("LOAD_FAST" in name and scope == "self"):
                current = Use(scope or "", variables[-1], [], line)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _uses(inner, {n: s for n, s in scopes.items() if n in inner.co_freevars})


def _is_singleton(step: dis.Instruction | None) -> bool:
    """A stand-in is not the object that it stands for, but neither is ever None."""
    if step is None:
        return False
    return step.opname == "LOAD_COMMON_CONSTANT" or (step.opname, step.argval) == (
        "LOAD_CONST",
        None,
    )
