"""Training strategies, one callback a file. Subclass `Objective` to add your own."""

from robustvit.strategies.apgd import APGD
from robustvit.strategies.fgsm import FGSM
from robustvit.strategies.mart import MART
from robustvit.strategies.n_fgsm import NFGSM
from robustvit.strategies.nat import NAT
from robustvit.strategies.objective import Objective
from robustvit.strategies.pgd import PGD
from robustvit.strategies.smart_plus import SMARTPlus
from robustvit.strategies.trades import TRADES

__all__ = ["APGD", "FGSM", "MART", "NAT", "NFGSM", "PGD", "TRADES", "Objective", "SMARTPlus"]
