from . import bounds as bounds
from . import losses as losses
from . import sets as sets
from ._errors import InputError as InputError
from ._estimate import estimate as estimate
from ._estimate import suprema as suprema
from ._lipschitz import lipschitz as lipschitz
from ._results import Estimate as Estimate
from .classes.finite import Finite as Finite
from .classes.kernel import Kernel as Kernel
from .classes.linear import Linear as Linear
from .classes.symmetrize import symmetrize as symmetrize
from .losses import Loss as Loss

__version__: str
