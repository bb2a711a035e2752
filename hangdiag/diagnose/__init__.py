"""From a snapshot to a diagnosis. Pure: no file, process or clock is touched."""

from hangdiag.diagnose.matching.rule import Rule
from hangdiag.diagnose.matching.toml_rules import RuleFileError, Signature, parse_signatures
from hangdiag.diagnose.native_need import native_wanted
from hangdiag.diagnose.registry import catalogue
from hangdiag.diagnose.verdict import diagnose

__all__ = ["Rule", "RuleFileError", "Signature", "catalogue", "diagnose", "native_wanted", "parse_signatures"]
