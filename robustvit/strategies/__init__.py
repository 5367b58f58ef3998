"""Training strategies, one callback a file. Subclass `Objective` or `Modifier` to add your own."""

from robustvit.strategies.apgd import APGD
from robustvit.strategies.ard_prm import ArdPrm
from robustvit.strategies.awp import Awp
from robustvit.strategies.batch_statistics import BatchStatistics
from robustvit.strategies.clip import Clip
from robustvit.strategies.ema import Ema
from robustvit.strategies.eps_warmup import EpsWarmup
from robustvit.strategies.fare import FARE
from robustvit.strategies.fgsm import FGSM
from robustvit.strategies.gaussian import Gaussian
from robustvit.strategies.head_first import HeadFirst
from robustvit.strategies.label_smoothing import LabelSmoothing
from robustvit.strategies.mart import MART
from robustvit.strategies.modifier import Modifier
from robustvit.strategies.n_fgsm import NFGSM
from robustvit.strategies.n_fgsm_gce import NFGSMGCE
from robustvit.strategies.nat import NAT
from robustvit.strategies.objective import Objective
from robustvit.strategies.pgd import PGD
from robustvit.strategies.recovery import Recovery
from robustvit.strategies.rslad import RSLAD
from robustvit.strategies.smart_plus import SMARTPlus
from robustvit.strategies.tecoa import TeCoA
from robustvit.strategies.trades import TRADES
from robustvit.strategies.unfreeze import Unfreeze

__all__ = ["APGD", "FGSM", "MART", "NAT", "NFGSM", "NFGSMGCE", "PGD", "TRADES", "Gaussian", "Objective", "SMARTPlus"]
__all__ += ["ArdPrm", "Awp", "BatchStatistics", "Clip", "Ema", "EpsWarmup", "LabelSmoothing", "Modifier"]
__all__ += ["FARE", "RSLAD", "HeadFirst", "Recovery", "TeCoA", "Unfreeze"]
