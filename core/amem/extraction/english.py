"""How standing instructions are put in English."""

import regex


def _any_of(words: str) -> str:
    """A pattern for any of these words, in which "_" stands for a space."""
    return "(?:" + "|".join(words.split()).replace("_", "[ ]") + r")\b"


def _compiled(pattern: str) -> regex.Pattern[str]:
    return regex.compile(pattern, regex.IGNORECASE | regex.VERBOSE)


# What one asks of an assistant. The verbs of encouragement (believe, dream, stay, trust) are left out on purpose.
_VERB = _any_of(
    """abbreviate act add address alert answer append apologi[sz]e ask assume attach avoid begin bold book break
    bring_up reveal pretend proofread refuse remove rewrite take_into_account think_step tailor
    buy calculate call cancel capitali[sz]e cc charge check choose cite clarify close comment commit compare confirm
    contact convert copy correct cover create default define delete deploy describe disclose discuss display
    double-check draft e-?mail emphasi[sz]e end ensure estimate exclude explain express factor finish flag focus format
    forward generate get_(?:to|straight|my) give go_with greet guess highlight include indent indicate inform invent
    keep label lead lecture leave_out let_me limit link list make mark mention message modify name note notify number
    offer omit open order outline pick point_out prefer prefix present print prioriti[sz]e propose provide push put
    quote recommend refer reference refund remind repeat reply report reserve respond return round run save say
    schedule search send share ship show sign skip sort speak specify spell start state stick structure suggest
    summari[sz]e swear talk tell text translate treat use verify walk_me warn wrap write"""
)
_MANNER = _any_of(
    "brief concise short terse succinct direct blunt formal informal casual polite detailed specific verbose wordy"
)
_ACT = rf"(?:{_VERB}|be[ ](?:more[ ]|less[ ]|so[ ]|very[ ])?(?:{_MANNER}|honest[ ]with[ ]me))"
_LANGUAGE = _any_of(
    """english spanish portuguese french german italian dutch russian ukrainian polish czech swedish norwegian danish
    finnish greek turkish arabic hebrew persian farsi hindi urdu bengali tamil chinese mandarin cantonese japanese
    korean vietnamese thai indonesian catalan romanian hungarian swahili tagalog"""
)
_STYLE = _any_of(
    r"""emojis? emoticons? json bullets? markdown jargon em.?dashes exclamation_(?:marks|points) disclaimers? preambles?
    small_talk metric imperial celsius fahrenheit 24-hour (?:british|american|uk|us)_(?:english|spelling)
    plain_(?:text|english|language) apologies apologi[sz]ing follow-up_questions"""
)
_ANSWERS = _any_of("answers replies responses explanations")
_FROM_NOW_ON = _any_of(
    r"""from_(?:now|here|today|this_point)_(?:on(?:wards?)?(?:_out)?|forward) (?:going|moving)_forward henceforth
    in_(?:the_)?future for_future_reference by_default at_all_times as_a_rule starting_now
    (?:in|for)_(?:all|every|future)_(?:\w+_){0,2}(?:answer|repl|respons|chat|conversation)\w*"""
)
_EACH_TIME = r"(?:whenever|(?:every|each|any)[ ]?time)"
_YOU_ANSWER = "you[ ]" + _any_of("answer reply respond write give(?!_it) show suggest recommend explain quote list")
_WHEN_ASKED = rf"(?:{_EACH_TIME}|when|if)[ ](?:i[ ](?:ask|request)\b|{_YOU_ANSWER})"
_WHENEVER = rf"(?:{_WHEN_ASKED}|{_EACH_TIME}[ ](?:i|we)\b)"
_OPENING = _any_of(
    r"""please pls also and but so oh ok okay hey hi hello thanks thank_you actually just now btw by_the_way well yes
    yeah no sorry again @?(?:assistant|bot|ai) remember(?:_to|_that)?(?=\W+(?:always|never|i\b))"""
)
_ASKING = _any_of(
    """(?:can|could|would|will)_you i(?:'d|_would)?_(?:want|need|like|prefer)_(?:for_)?you_to
    you_(?:should|must|are_to) i(?:'d|_would)_(?:prefer|rather|appreciate)_(?:it_)?(?:if_|that_)?you(?:_could)?
    (?:make|be)_sure_(?:to|(?:that_)?you) remember_to try_to let's"""
)
_START = rf"^(?:{_OPENING}[\s,.!:]*)*"
_ASK = rf"(?:{_ASKING}[ ])?(?:(?:please|just|also|only)[ ])*"
_DO_NOT = r"(?:don'?t|didn'?t|do[ ]not|not|never)[ ](?:ever[ ])?"
_COMMAND = rf"{_ASK}(?:always[ ]|{_DO_NOT})?(?:only[ ])?(?:{_ACT}|stop[ ]\w+ing|no[ ](?:more[ ])?{_STYLE})"

_ALWAYS = r"(?:always|never|never,?[ ]ever|(?:don'?t|do[ ]not)[ ]ever)"
_I = r"i(?:'d|[ ]would)?[ ](?:(?:really|much|generally|usually|always)[ ])?"
_LIKE = _any_of("prefer like hate dislike don'?t_(?:like|want)")
_QUALITIES = r"(?:(?!(?:the|your|some|to)\b)[\w,-]+[ ]){0,4}"
_SHAPE = _any_of("keep make format limit write give start end sign")
_SAME_CLAUSE = r"(?:(?!\b(?:why|what|how|whether|who|him|her)\b).)*"
# A request is often about these, as in "Write a story set in the future".
_OFTEN_A_SUBJECT = _any_of("in_(?:the_)?future by_default")
_HABIT = _any_of(
    "calling_me using apologi[sz]ing saying adding asking_(?:me|if|whether) suggesting recommending ending starting"
)

_NOTHING_ELSE = r"""(?:[ ](?:units|points|lists|format(?:ting)?|time|measurements))?
    (?:\W*$|,|[ ](?:please|pls|again|only|instead|over|and|or|(?:to|with)[ ]me
    |in[ ](?:your[ ])?(?:answers|replies)))"""

_WAYS_TO_ASK = (
    # Always cite sources.
    rf"{_ASK}{_ALWAYS}[ ]{_ASK}(?:{_ACT}|\w+[ ].*{_WHENEVER})",
    # For Python, always add types.
    rf"(?:when|for|in|with)[ ][^,]{{1,60}},[ ]{_ASK}{_ALWAYS}[ ]{_ACT}",
    # From now on, use tabs.
    rf"(?:{_FROM_NOW_ON}[,:]?|{_WHENEVER}[^,]*,|{_WHEN_ASKED}[^,]*)[ ]{_COMMAND}",
    rf"{_FROM_NOW_ON}[,:]?[ ](?:you(?:'re|'ll|[ ]are|[ ]will)\b|i[ ](?:want|prefer)[ ](?!to\b))",
    rf"{_FROM_NOW_ON}(?!,?[ ](?:i|we|the|my)\b).*\b(?:{_ANSWERS}|{_STYLE}|{_LANGUAGE}[ ]only)",
    # Use tabs from now on.
    rf"{_COMMAND}{_SAME_CLAUSE}(?:(?!{_OFTEN_A_SUBJECT}){_FROM_NOW_ON}|{_WHEN_ASKED}|,[ ](?:always|ever)\W*$)",
    rf"{_ASK}(?:{_DO_NOT})?(?:answer|reply|respond|use|avoid|call[ ]me)\b{_SAME_CLAUSE}{_OFTEN_A_SUBJECT}",
    rf"{_ASK}{_DO_NOT}{_ACT}{_SAME_CLAUSE}\b(?:any[ ]?more|ever[ ]again)\b",
    rf"{_ASK}i[ ](?:want|prefer)[ ](?!to\b).*from[ ]now[ ]on",
    # Keep your answers short.
    rf"{_ASK}{_SHAPE}[ ](?:(?:all[ ](?:of[ ])?)?your|all)[ ]{_ANSWERS}",
    rf"{_ASK}(?:keep|make|format|limit)[ ](?:the[ ](?={_ANSWERS}[ ]{_MANNER}))?{_ANSWERS}",
    rf"{_ASK}answer[ ]all[ ](?:of[ ])?my[ ]questions[ ]in\b",
    rf"{_ASK}{_SHAPE}[ ](?:every|each)[ ](?:answer|reply|response)",
    rf"(?:all[ ])?(?:your|all)[ ]{_ANSWERS}[ ](?:should|must|need[ ]to)",
    # I prefer short answers.
    rf"{_I}{_LIKE}[ ]{_QUALITIES}{_ANSWERS}(?![ ](?:to|from|by|of)\b)",
    rf"{_I}(?!like){_LIKE}[ ]{_QUALITIES}{_STYLE}{_NOTHING_ELSE}",
    rf"{_I}(?:want|need)[ ]{_MANNER}[ ]{_ANSWERS}",
    rf"{_I}(?:want|need|like|prefer)[ ](?:(?:all|your|my)[ ])*{_ANSWERS}[ ](?:to[ ]be|in|kept|{_MANNER})\b",
    rf"{_I}{_LIKE}[ ](?:it[ ])?when[ ]you[ ]{_ACT}",
    rf"{_I}(?:prefer|rather)[ ](?:that[ ]|it[ ]if[ ])?you[ ](?:to[ ])?(?:{_DO_NOT})?{_ACT}",
    rf"{_I}(?:prefer|like)[ ](?:to[ ]be|being)[ ](?:called|addressed)",
    # Stop apologizing.
    rf"{_ASK}(?:stop|quit)[ ]{_HABIT}",
    # Go back to English.
    rf"{_ASK}(?:go|switch|change)[ ](?:back[ ])?to[ ](?:\w+ing[ ](?:in[ ])?)?{_LANGUAGE}(?![ ](?!please|now|again))",
    rf"{_ASK}(?:(?:address|refer[ ]to)[ ]me[ ](?:as|by)|use[ ](?:she|he|they)/\w+)\b",
)
_STANDING = _compiled(f"{_START}(?:{'|'.join(_WAYS_TO_ASK)})")
_NOT_A_NAME = _any_of(
    """a about after again an and any(?:time)? around as asap at back before crazy first for if in instead later maybe
    next now old-fashioned on once or out please right so sometime soon the this to today tomorrow tonight up when
    whenever with (?:mon|tues|wednes|thurs|fri|satur|sun)day"""
)
_CALL_ME = _compiled(
    rf"""(?:{_START}|,[ ](?:but[ ])?|[ ]but[ ])(?:you[ ](?:can|may)[ ])?{_ASK}(?:{_DO_NOT})?call[ ]me[ ]
    (?!{_NOT_A_NAME})["“']?\p{{L}}"""
)
_ABOUT_STYLE = _compiled(
    rf"""{_START}{_ASK}(?:
      (?:answer|reply|respond|speak|talk|write)[ ](?:to[ ]me[ ]|me[ ])?(?:only[ ])?(?:(?:in|with|using)[ ])?(?:\w+[ ])?
        (?:{_LANGUAGE}|{_STYLE}|briefly|concisely|formally|casually)
    | be[ ](?:more[ ]|less[ ])?{_MANNER} | keep[ ]things[ ]{_MANNER}
    | (?:(?:{_DO_NOT})?(?:use|add|include|give[ ]me)|no|avoid|skip|drop|stick[ ](?:to|with))
        [ ](?:[\w-]+[ ]){{0,2}}{_STYLE}
    | {_DO_NOT}(?:apologi[sz]e|swear|lecture|be[ ](?:so[ ])?{_MANNER})
    | (?:{_LANGUAGE}|{_STYLE})[ ]only | back[ ]to[ ]{_LANGUAGE}){_NOTHING_ELSE}"""
)
_ONE_OFF = _compiled(
    r"""\b(?:this[ ](?:time|once|one)|just[ ]once|for[ ]now|for[ ]today|right[ ]now|the[ ]following|below|above
    | (?:forward|send|share)[ ](?:this|these)\b
    | (?:for|in|to|on)[ ](?:this|these)[ ](?!conversation|chat|project|repo))"""
)
_POINTS_AT_SOMETHING = _compiled(r"\b(?:this|that|these|those|it|here|today|about|what|how|why)\b|:")
# What friends say to each other.
_SAYING = _compiled(
    r"\b"
    + _any_of(
        r"""give_(?:up|in|your|it_your) say_(?:never|die) yourself (?:chin|head)_up your_(?:dreams?|heart|best|passion)
        keep_(?:going|it_up|up|on|in_touch|smiling|pushing|trying|fighting|\w+ing_your)
        (?:if|whenever)_you_(?:need|feel) makes?_me_(?:smile|happy|laugh|feel)
        (?:always|never)_\w+_(?:me_of|my_day|sense)"""
    )
)
_REPORTED = _compiled(
    r"\b(?:he|she|they|i|my[ ]\w+)[ ](?:always[ ])?(?:says|said|told|tells|used[ ]to[ ]say)\b(?![ ]you)"
)
_TITLE = regex.compile(r"^(?:Always|Never) \p{Lu}\p{Ll}+ \p{Lu}")
_POLITE_REQUEST = _compiled(r"\b(?:can|could|would|will)[ ]you\b|,[ ](?:ok|okay|please|alright)\?")
_REMARK = _compiled(
    rf"{_START}(?:\W*$|(?:i|i'm|i've|my|that|that's|those|these|you|you're|your|it's|too|great|perfect|good)\b[^?]*$)"
)
_WISH = _compiled(r"\b(?:need|want|like|help|looking|wondering|trying)\b")

_OCCASION = _any_of(
    """chat conversation convo thread session discussion dialog(?:ue)? exchange exercise game role-?_?play scenario
    scene story quiz test lesson interview task round"""
)
_THIS_CHAT = rf"""(?:(?:for|in|during|within|throughout|(?:until|till)[ ]the[ ]end[ ]of)[ ]
    (?:the[ ](?:rest|remainder|duration|purposes?)[ ]of[ ])?
    (?:this|the[ ]current|today's|(?<=of[ ])(?:the|our))[ ](?:\w+[ ])??{_OCCASION}
    | this[ ]{_OCCASION}[ ]only)"""
_FOR_NOW = _any_of(
    r"""for_(?:now|today|tonight|the_(?:moment|time_being)|a_(?:while|bit)|the_rest_of_(?:the_day|today))
    for_the_next_(?:\w+_){0,2}(?:minute|hour|message|question|answer|repl|response|turn)\w*
    (?:just|only)_(?:today|tonight|this_once) (?:today|tonight)_only this_time temporarily
    until_i_(?:say_["“']?(?:stop|done)|tell_you_to_stop)"""
)
_LIMIT = rf"(?:{_THIS_CHAT}|{_FOR_NOW})"
_NAMES_A_LIMIT = _compiled(
    rf"\b{_LIMIT}|^(?:today|tonight),?[ ]{_COMMAND}|(?<!(?:starting|from|as[ ]of)[ ])\b(?:today|tonight)\W*$"
)
_ONLY_A_LIMIT = _compiled(
    rf"{_START}(?:(?:that|this)(?:'s|[ ]is|[ ]applies|[ ]goes)[ ])?(?:(?:just|only)[ ])?{_LIMIT}"
    r"(?:,?[ ](?:only|though|please|ok|okay))*\W*$"
)
_LOOKING_BACK = r",?[ ](?:i|you|we)[ ](?:said|told|gave|wrote|made|were|was|\w+[^e\W]ed)\b"


def _sets(limit: str) -> regex.Pattern[str]:
    """The limit opens the sentence or stands in a request, unlike in "I live in Lyon for now"."""
    opens = rf"(?:(?:just|only)[ ])?{limit}(?!{_LOOKING_BACK})"
    return _compiled(rf"{_START}(?:{opens}|(?:{_FROM_NOW_ON},?[ ])?{_COMMAND}.*\b{limit})|\b{limit}.*:$")


_SETS_A_TIME_LIMIT = _sets(_FOR_NOW)
_SETS_A_CHAT_LIMIT = _sets(_THIS_CHAT)
_NO_ROLE = _any_of("life-?saver genius star legend gem best worst idiot (?:big|great|huge)_help bit little lot")
_ROLE_PLAY = _compiled(
    rf"""{_START}(?:{_FROM_NOW_ON}[,:]?[ ])?(?:you(?:'ll|[ ]will|(?:'re|[ ]are)[ ]going[ ]to)[ ](?:now[ ])?)?{_ASK}(?:
      (?:act|behave|serve)[ ](?:as(?![ ](?:if|though)[ ]i\b)|like)\b | pretend\b | role-?[ ]?play\b | simulate\b
    | (?:play|take[ ]on|assume)[ ]the[ ](?:role|part|persona)\b | (?:imagine|suppose)[ ](?:that[ ])?(?:you|we)\b
    | (?:be|you(?:'re|[ ]are))[ ](?:now[ ])?(?:an?|my|the)[ ](?!{_NO_ROLE})
    | you(?:'re|[ ]are)[ ](?:now[ ])?(?-i:\p{{Lu}}\p{{L}}+),[ ](?:an?|my|the)\b
    | (?:let's|we(?:'re|[ ]are)[ ]going[ ]to)[ ]
        (?:play|practi[sc]e|(?:do|have|start)[ ]an?[ ](?:\w+[ ])?(?:role|game|quiz|exercise|interview)))
    | \b(?:break(?:ing)?|(?:stay|remain)[ ]in|out[ ]of)[ ]character\b"""
)
_OTHER_CHATS = _compiled(
    r"""\b(?:(?:all|every|any|future)[ ](?:(?:of|our|my|other|future)[ ]){0,3}(?:chat|conversation|session)s?
    | or[ ]any[ ]other | not[ ](?:just|only)[ ](?:in|for)[ ](?:this|now|today) | permanently)\b"""
)
_SAYS_FROM_NOW_ON = _compiled(rf"\b{_FROM_NOW_ON}")


def is_standing(clause: str) -> bool:
    if not (_STANDING.search(clause) or _CALL_ME.search(clause)):
        return False
    return not (_is_a_question(clause) or _ONE_OFF.search(clause) or _SAYING.search(clause) or _TITLE.search(clause))


def is_about_style(sentence: str) -> bool:
    """Whether it asks for a manner of answering, without saying for how long."""
    sentence = sentence.replace("’", "'")
    if not _ABOUT_STYLE.search(sentence):
        return False
    return not (_is_a_question(sentence) or _ONE_OFF.search(sentence) or _POINTS_AT_SOMETHING.search(sentence))


def is_reported(sentence: str) -> bool:
    return _REPORTED.search(sentence) is not None


def is_a_remark(sentence: str) -> bool:
    """Whether it plainly asks for nothing."""
    return _REMARK.search(sentence.replace("’", "'")) is not None and not _WISH.search(sentence)


def names_a_limit(sentence: str) -> bool:
    return _NAMES_A_LIMIT.search(sentence) is not None


def is_only_a_limit(sentence: str) -> bool:
    return _ONLY_A_LIMIT.search(sentence) is not None


def sets_a_time_limit(sentence: str) -> bool:
    return _SETS_A_TIME_LIMIT.search(sentence) is not None


def sets_up_this_chat(sentence: str) -> bool:
    return bool(_SETS_A_CHAT_LIMIT.search(sentence) or _ROLE_PLAY.search(sentence))


def reaches_other_chats(sentence: str) -> bool:
    return _OTHER_CHATS.search(sentence) is not None


def says_from_now_on(sentence: str) -> bool:
    return _SAYS_FROM_NOW_ON.search(sentence) is not None


def _is_a_question(clause: str) -> bool:
    return clause.endswith("?") and not _POLITE_REQUEST.search(clause)
