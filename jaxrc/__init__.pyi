from . import bounds as bounds
from . import losses as losses
from . import sets as sets
from ._ascent import Ascent as Ascent
from ._ascent import support_steps as support_steps
from ._bracket import Bracket as Bracket
from ._bracket import bracket as bracket
from ._data.stream import Stream as Stream
from ._driver.run import Interrupted as Interrupted
from ._driver.run import run as run
from ._errors import InputError as InputError
from ._estimate import estimate as estimate
from ._estimate import suprema as suprema
from ._lipschitz import lipschitz as lipschitz
from ._results import Estimate as Estimate
from .classes.finite import Finite as Finite
from .classes.kernel import Kernel as Kernel
from .classes.linear import Linear as Linear
from .classes.mlp import MLP as MLP
from .classes.parametric import Parametric as Parametric
from .classes.symmetrize import symmetrize as symmetrize
from .losses import Loss as Loss

__version__: str
