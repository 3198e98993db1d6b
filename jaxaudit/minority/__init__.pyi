from .designs import Design as Design
from .experiment import evaluate as evaluate
from .planning import plan as plan
from .records import Record as Record, read_records as read_records
from .study import Scratch as Scratch, Study as Study
from .worst_case import audit as audit, load_report as load_report
