"""Which characters of a message are program code. Its strings and comments are not, since people are named there."""

import re

STATEMENT, IDENTIFIER = 1, 2  # A line may be taken for a statement by mistake, but an identifier shows by its form.

_STATEMENT = re.compile(
    r"[-+]?[ \t]*+(?:(?:def|class|import|function|func|fn|public|private|static|const|let|var|package|#include|using"
    r"|struct|interface|impl|elif|except|return|raise|throw|async|await|export|yield|assert|del|case|new)\b"
    r"(?=.*[(){}=;<\[]|.*:$| [\w.]++(?: as \w+)?$)"
    r"|from [\w.]+ import |(?:SELECT|INSERT INTO|UPDATE|DELETE FROM|CREATE TABLE|ALTER TABLE) |>>> |@[\w.]++(?:\(|$)"
    r"|(?:\$|sudo|kubectl|(?:apt|apt-get|pip3?|npm|yarn|brew|conda|cargo) (?:install|add|run)) "
    r"|(?:if|for|while|switch|catch) ?\(|(?:if|for|while|with) .*:$|[})\]]"
    r"|[\w.$\[\]]++(?:\(.*[(),];?$| ?[-+*:|]?= ?[\w.]++[(\[]|(?:, \w++)* [-+*|]?= )|.*(?:[{(\[]|\);|[\w\]'\"];)$"
    r"|(?<=[ \t]{2})(?:[\w.$*]++(?:(?:=|: )[^\s,]++)?, ?)++$|(?<=[ \t]{4})\w++: [A-Za-z_.]++(?:\[| [|=] ))"
)
_PROSE_IN_CODE = re.compile(r"\"[^\"]*+\"|'[^']*+'|`[^`]*+`|(?:#(?!include)|//|/\*|-- ).*")
_IDENTIFIER = re.compile(
    r"(?<![\w.:>-])(?:[A-Za-z_]\w*+(?:(?:\.|::|->)[A-Za-z_]\w*+)*+(?=\((?!s\)))"  # a call
    r"|(?:sin|cos|tan|log|ln|exp) [a-zθ\d]\b(?!\.)"  # mathematics
    r"|[a-z]++://[\w.-]++(?![\w:]*@)|[A-Z]++\.NET\b"  # A host is judged as a link, not word by word.
    r"|[A-Z][A-Z\d]*+(?:_[A-Z\d]++)++\b"  # a constant
    r"|[a-z_][\w-]{0,40}+(?:\.[a-z_][\w-]*+){2,}+(?![@\w])"  # a dotted path
    r"|(?<=[\"'])[a-z_][a-zA-Z\d_-]*+(?=[\"']: ?)|[a-z_][\w-]*+(?==[^=])"  # a key
    r"|--?[a-z][\w-]*+|[a-z][\w-]*+(?= --?[a-zA-Z])|localhost\b|jdbc(?::\w++){1,2}"
    r"|[A-Z][a-z]++-[A-Z]++[a-z]\w*+(?= -[A-Z])"
    r"|[A-Z][a-zA-Z]*+(?==[\"'])|\w*?[a-z](?:Error|Exception|Warning|ctl)\b)"
    r"|(?<=<)/?[a-z][\w:-]*+(?=[ />])"  # a tag
)


def code_mask(text: str) -> bytearray:
    """It has one byte for each character, which is 0 where that is not code."""
    mask = bytearray(len(text))

    def paint(start: int, end: int, value: int) -> None:
        mask[start:end] = bytes([value]) * (end - start)

    for line in re.finditer(r"[^\r\n]+", text):
        comment = re.search(r"  # | // ", line[0])
        if _STATEMENT.match(line[0], 0, comment.start() if comment else len(line[0])):
            paint(*line.span(), STATEMENT)
            for prose in _PROSE_IN_CODE.finditer(text, *line.span()):
                paint(*prose.span(), 0)
    for name in _IDENTIFIER.finditer(text):
        paint(*name.span(), IDENTIFIER)
    return mask
