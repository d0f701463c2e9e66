"""Regular expressions for the names that imply a role. They apply to the result of `to_role_key`."""

_PERSON = "person|student|stud|pupil|learner|respondent|examinee|candidate|participant|testtaker"
_ID = "id|no|nr|number|code"

ID_HEADER = rf"id|id({_PERSON}|number)|({_PERSON}|resp|subject|subj|case|user|p|s)({_ID})|responseid"
PERSON_HEADER = f"{ID_HEADER}|{_PERSON}"
ITEM_HEADER = r"(item|question|task)s?(id|name|no|number|code)?|(problem|exercise|exer)id"
SCORE_HEADER = r"(item)?(score|response|resp|answer|value|correct|points|result)"
STEP_HEADER = r"step|cat|category"
KEY_HEADER = r"(answer|scoring)?keys?|(correct|right)?(answer|option|response)|correct|solution"
SKILL_HEADER = (
    r"(required)?(attribute|skill|kc|knowledge(component)?|concept|tag|competency|competencie)s?"
    r"(id|code|name|list|required|default)?s?"
)

Q_SHEET = r".*qc?matri(x|ce)\d*|qc?|qmat|skills|attributes"
KEY_SHEET = r"(answer|scoring)?keys?|correctanswers|solutions?"

KEY_ROW = r"(answer|scoring)?key|(correct|right)(answer|option|response)s?"
MAXIMUM_ROW = (
    r"(points|marks)(possible|available)|possible(points|marks)|max(imum)?(score|points|marks)|outof"
)
STATISTIC_ROW = (
    r"(grand|sub|column|item|class|group|overall)?(totals?|sum|average|avg|mean|median)(score|correct)?"
    r"|maximum|minimum|stdev|stddev|standarddeviation|(percent|proportion|number)correct|pvalue|difficulty"
    r"|summe|gesamt|mittelwert|durchschnitt|moyenne|promedio|totale|totaal"
)
