"""Valid inputs and a token dictionary for `benchmarks.fuzz`. The rules use the fields a, b, t, k and n."""

_TEXT = [
    'sum "Parts": t == a + 0.4 * b within 2\n0 <= a <= 5e4\nis_whole(n)',
    "a / b <= 200; abs(a / t - 1) < 0.1; pmax(a, b) != pmin(t, 3)",
    'if (k == "x") a > 0 else b >= 1\nif n > 0 then k not in ["y"]',
    "G := var_group(a, b)\nm := G + 1\nm >= G | is.na(G)",
    "L <- c(letters[24:25], NA)\nk %in% L & n %in% 1:12",
    "soft big: log(a) * b^2 <= 10 * median(t, na.rm = T)\nsoft: round(a, 1) %% 2 == sd(b)\nsoft: is_unique(k, n)",
    "all(t == rowSums(cbind(a, b), na.rm = TRUE)); in_range(n, min = 0, max = Inf, strict = F)",
    "xor(a > 0, is_complete(b, t)); (n == T) == F; is.numeric(a); `k` == as.character(1)",
    " | ".join(f"(n == {code} & {code} <= a <= {9 * code})" for code in range(7)),
    " | ".join(f"(t > {code} & a <= {9 * code})" for code in range(7)),
]
_YAML = [
    "---\noptions:\n  lin.eq.eps: 0.5\n  lin.ineq.eps: 1e-3\n  na.value: no\n---\nt == a + b\n",
    "rules:\n- expr: t == a + b\n  name: sum\n  label: 'Parts'\n  meta: {severity: warning}\n- expr: !(a > 0)\n",
    'include: []\nrules:\n- &first\n  expr: |\n    if (a > 0)\n      k == "x"\n- *first\n- "b >= 0"\n',
]
_JSON = [
    '[{"type": "range", "field": "a", "lower": 0, "upper": 5.5, "name": "r"}, "b >= 0", {"expr": "t > 0"}]',
    '{"rules": [{"type": "balance", "total": "t", "parts": {"a": 1, "b": 0.4}, "tolerance": 2, "soft": true}]}',
    '[{"type": "ratio", "numerator": "a", "denominator": "b", "max": 2, "strict": true}]',
    '{"if": {"type": "codes", "field": "k", "codes": ["x", 1, true]}, "then": {"type": "any", "of": ["a > 0"]}}',
    '[{"type": "linear", "coefficients": ["a", "b"], "op": "<=", "constant": 1}, {"type": "whole", "field": "n"}]',
    '{"ratios": [{"top": "a", "bottom": "b", "limit": 2}], "balances": [{"t": 1, "a": -1}], "floor": "a > 0"}',
]
_BANFF = ["a + b = t;\nPASS: a <= 200 * n; /* note */\nFAIL: b > 0.6 * t;", "e1: REJET: a != b; -a + 2 * N < 5;"]
_TABLES = [
    '"","V1","V2","V3"\n"1","a","b",1.5\n\nfield;lower;upper\na;0,5;Inf\n\nt,a,b,CONSTANT\n1,-1,-1,0\n',
    "id\tk\tn\n1\tx\t\n2\t*\t1\n",
    'name,label,rule,soft\npos,Positive,"n %in% c(1, 2)",true\n',
    "editid,leftside,operator,rightside,modifier\nE1,a + b,=,t,\nE2,a,>,5,FAIL\n",
]
RULE_FILES = {
    "text": ("rules.txt", _TEXT),
    "yaml": ("rules.yaml", _YAML),
    "json": ("rules.json", _JSON),
    "banff": ("rules.banff", _BANFF),
    "table": ("rules.csv", _TABLES),
}
FORMULAS = ["y ~ a * b + log(c) - 1", "log1p(`net pay`) ~ 0 + factor(k):I(a^2) + b^3 - a:b", "sqrt(a)", "y ~ a*b*c*d*e"]
MODEL_RULES = """
t == a + b within 1
a >= 0; b >= 0; a / t <= 1
is_whole(n)
k in ["x", "y"]
if (k == "x") n <= 7
soft: a * b <= 1000 * mean(t)
"""

_WORDS = """
a b t k n A G T F NA TRUE FALSE Inf letters[ "x" '' `a` 0 1 2 -1 0.5 1e60 1e-60 1e999 9007199254740993 1L 1:9999 9^60
( ) [ ] { } + - * / ^ %% %/% %in% : , ; < <= == != >= > = := <- & | ! ~ # ` " ' \\ \\u00e9 \\ud800 /* */ --- ...
if then else in not and or within soft abs( c( round( is.na( is_whole( is.factor( var_group( pmax( mean( all( cbind(
rowSums( rowMeans( in_range( is_unique( xor( na.rm= rules: options: include: expr: name: meta: &a *a !! null
PASS: FAIL: id rule V1 CONSTANT I( log( C( \u0663 \u00b2 \u2212 \u00a0 \ufeff \u2028 \u0130 \x00
"""
TOKENS = [*_WORDS.split(), " ", "\n", "\n\n", "\r", "\t", "\n- ", "\u00a0", "\u2028", "9" * 70, "0" * 5_000]
EXTREME_JSON_VALUES: list[object] = [
    None,
    True,
    False,
    0,
    -1,
    1,
    30,
    2**31,
    10**30,
    10**400,
    1e308,
    1e-300,
    float("nan"),
]
EXTREME_JSON_VALUES += [
    "",
    "a",
    "k",
    "0",
    "-1",
    "1/3",
    "9" * 999,
    "1/" + "9" * 999,
    "\ud800",
    "\0",
    "call",
    "sum",
    "mean",
]
EXTREME_JSON_VALUES += [[], [[]], [0], ["a"], {}, {"a": 1}]
