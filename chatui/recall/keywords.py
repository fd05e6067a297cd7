"""What a message asks about, as words to look for."""

import regex

from chatui.conversation.database.search import fold
from chatui.recall.languages import common_words, language_of, stem
from chatui.recall.relevance import Query

_COURTESIES = frozenset(
    """
    arigato beaucoup danke dank gracias grazie merci mille muchas muito obrigada obrigado vielen
    спасибо большое bitte hallo hola favor bonjour plait ciao ola пожалуиста привет ok okay
    """.split()  # noqa: SIM905
)
_COMMON = frozenset(
    """
    a about above actually after again ago all also am an and another any anything are aren as at
    be because been before being both but by can cannot could couldn d did didn do does doesn
    doing don done down during each either else even ever few for from get got had hadn has hasn
    have haven having he her here hers herself him himself his how i if in into is isn it its
    itself just let ll m many may me might mine more most much must my myself no nor not now of
    off on once one only or other our ours out over own re really s same shall she should shouldn
    so some something still such t than that the their theirs them themselves then there these
    they this those through to too under until up us ve very was wasn we were weren what when
    where whether which while who whom whose why will with won would wouldn yet you your yours
    yourself

    ahead awesome bye cheers continue cool earlier explain fine give go going good great hello
    help helpful helps hey hi interesting keep kind know like lot make makes mean meant mention
    mentioned nice oh ok okay perfect please recall remember remind right said say sense sorry
    sound sounds sure talk talked tell thank thanks thing things think told try type want wow
    write wrong yeah yes
    best need new way""".split()  # noqa: SIM905
).union(_COURTESIES)
# Chinese and Japanese have no spaces, so their common words are cut out, as greetings are.
_COMMON_PHRASES = regex.compile(
    r"\bgood (?:morning|afternoon|evening|night)\b|"
    r"\p{Hiragana}+|为什么|什么|怎么样|怎么|多少|哪里|哪儿|哪个|告诉|记得|谢谢|謝謝|感谢|继续|繼續|非常|"
    r"可以|你好|好的|一下|一个|这个|那个|之前|[的了是我你您他她它们吗呢吧啊在和有请谁哪那这几很何私僕続教願]"
)
_UNSPACED = r"\p{Han}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(
    rf"(?V1)([{_UNSPACED}]+)|[\p{{Katakana}}ー]+|[\w--[{_UNSPACED}\p{{Katakana}}]]+"
)
_IDENTIFIER = regex.compile(r"(?a)\b\w*(?:[^\W_]_+[^\W_]|[a-z]{2}[A-Z][a-z])\w*")
_SENTENCE = regex.compile(r"[^.!?。！？\n]*[?？]")
_WH = r"who|what|when|where|which|why|how"
_ASKS = regex.compile(rf"[?¿吗呢]|か。?$|\b(?:{_WH}|about|remind|remember|explain)\b|什么|哪|谁")
_PERSONAL = regex.compile(
    r"\b(?:my|our|remind|remember|earlier|did (?:i|we|you))\b|我的|记得|私の|"
    r"\b(?:mein\w*|unser\w*|mis?|nuestr\w+|mon|mes|notre|meu|minha|mi[oa]|mijn|мо[иея]\w*)\b|"
    r"(?<!how )\b(?:am|are|do|have|was|were) (?:i|we)\b"
)
_REFERS_BACK = regex.compile(
    rf"^(?:and|(?:what|how) about)\b|^\W*(?:\w+ )?(?:{_WH})\W*$|"
    rf"\b(?:{_WH})\b[^.?!]*\b(?:that|it|its|he|she|they|him|her|his|them|their|there|then)\b|"
    r"[那它他她].*[?吗呢]|(?:それ|そこ|その|あれ|彼).*[?か]"
)
_PAGE = regex.compile(
    r"\b(?:pages?|pp?\.|seite|s\.|pagina|strona|sayfa|sida|side|страниц\w|стр\.) ?(\d{1,4})\b|"
    r"(\d{1,4}) ?(?:页|頁|ページ|페이지)"
)
_NAME = regex.compile(r"(?<=[\w,] )\p{Lu}\w+")
_MOST = 12
_FOLLOW_UP = 2
_LONGEST = 4000


def queries_for(message: str, question_before: str = "", reply_before: str = "") -> list[Query]:
    """To be tried in order. A follow-up, such as "and where was that?", borrows its subject."""
    own = _query(message)
    lacks_a_subject = len(own.keywords) <= _FOLLOW_UP and not own.names
    is_follow_up = lacks_a_subject and _REFERS_BACK.search(fold(message[-200:]))
    borrowed = [
        Query(
            tuple(dict.fromkeys(own.keywords + before.keywords)),
            own.identifiers | before.identifiers,
            asks=True,
            personal=own.personal or before.personal,
            borrowed=frozenset(before.keywords) - set(own.keywords),
            stems=own.stems | before.stems,
            names=own.names,
        )
        for before in map(_query, (question_before, reply_before) if is_follow_up else ())
    ]
    return [query for query in (*borrowed, own) if query.keywords]


def _query(text: str) -> Query:
    text = text[-_LONGEST:]
    folded = fold(text)
    language = language_of([word[0] for word in _WORD.finditer(folded)], _COMMON)
    common = common_words(language) | _COURTESIES if language else _COMMON
    keywords = _keywords(_PAGE.sub(" ", folded), common)
    if len(keywords) > _MOST:  # Most of a long message is context for its questions.
        keywords = _keywords(" ".join(_SENTENCE.findall(folded)), common) or keywords
    keywords = keywords[-2 * _MOST :]
    identifiers = frozenset(map(fold, _IDENTIFIER.findall(text)))
    pages = [f"page {before or after}" for before, after in _PAGE.findall(folded)][:_MOST]

    stems = {}
    if language:
        typed = {fold(word[0]): word[0] for word in _WORD.finditer(text)}
        words = (word for word in keywords if word.isalpha() and word not in identifiers)
        stems = {word: found for word in words if (found := stem(typed.get(word, word), language))}
    names = (fold(name) for name in _NAME.findall(text))
    return Query(
        tuple(dict.fromkeys([*(stems.get(word, word) for word in keywords), *pages])),
        identifiers.union(pages),
        asks=bool(_ASKS.search(folded)),
        personal=bool(_PERSONAL.search(folded)),
        stems=frozenset(stems.values()),
        names=frozenset(stems.get(name, name) for name in names),
    )


def _keywords(folded: str, common: frozenset[str]) -> tuple[str, ...]:
    """Where words aren't spaced, each pair of neighbouring characters stands for one."""
    found: list[str] = []
    for word in _WORD.finditer(_COMMON_PHRASES.sub(" ", folded)):
        if run := word[1]:
            found += (run[at : at + 2] for at in range(max(1, len(run) - 1)))
        elif word[0] not in common and word[0].strip("_"):
            found.append(word[0])
    return tuple(dict.fromkeys(found))
