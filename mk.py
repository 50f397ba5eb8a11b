import numpy as np

from semwire_node.instruments.simulator import simulate

r = simulate(0, (500, 500))
np.savez("/tmp/c/rock.npz", image=r.image, labels=r.labels, classes=r.classes)
