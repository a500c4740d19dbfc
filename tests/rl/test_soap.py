"""The optimiser, against torch's Adam."""

import torch
from hypothesis import given
from hypothesis import strategies as st
from support import SEED

from gnnpolicy.rl import soap

CPU = torch.device("cpu")


def adam(weights, rate):
    return torch.optim.Adam([weights], rate, (0.9, soap.BETA2), soap.EPSILON)


@given(st.lists(st.lists(st.integers(1, 70), max_size=3), min_size=1, max_size=4))
def test_the_tiles_hold_each_weight_once(shapes):
    shapes = [torch.Size(shape) for shape in shapes]
    places, _ = soap.tile_indices(shapes)
    total = sum(shape.numel() for shape in shapes)
    assert torch.equal(places[places < total].sort().values, torch.arange(total))


def test_on_vectors_it_is_adam():
    generator = torch.Generator().manual_seed(SEED)
    ours, theirs = torch.zeros(50), torch.zeros(50, requires_grad=True)
    optimiser, oracle = (
        soap.Soap([torch.Size([10]), torch.Size([40, 1])], CPU, 0.9),
        adam(theirs, 0.1),
    )
    for _ in range(30):
        theirs.grad = torch.randn(50, generator=generator)
        ours -= 0.1 * optimiser.direction(theirs.grad.clone())
        oracle.step()
    assert torch.allclose(ours, theirs, atol=1e-4)


def test_it_fits_correlated_inputs_better_than_adam():
    generator = torch.Generator().manual_seed(SEED)
    turn = torch.linalg.qr(torch.randn(20, 20, generator=generator)).Q
    inputs = torch.randn(500, 20, generator=generator) * torch.logspace(0, -2, 20) @ turn
    answer = torch.randn(20, 20, generator=generator)

    def loss(weights, noise=0.0):
        return (inputs @ (weights - answer) + noise).square().mean()

    ours, theirs = (torch.zeros(20, 20, requires_grad=True) for _ in range(2))
    optimiser, oracle = soap.Soap([ours.shape], CPU, 0.9), adam(theirs, 0.03)
    for _ in range(400):
        noise = torch.randn(500, 20, generator=generator)  # as in a policy gradient
        gradient, theirs.grad = (torch.autograd.grad(loss(w, noise), w)[0] for w in (ours, theirs))
        ours.data -= 0.03 * optimiser.direction(gradient.flatten()).view(20, 20)
        oracle.step()
    assert loss(ours) < 0.7 * loss(theirs)


def test_a_tile_that_gets_its_first_gradient_late_or_after_loading_moves_as_it_would_alone():
    generator = torch.Generator().manual_seed(SEED)
    shape = torch.Size([32, 32])
    both, alone = soap.Soap([shape, shape], CPU, 0.9), soap.Soap([shape], CPU, 0.9)
    for step in range(12):
        if step == 7:
            state, both = both.state_dict(), soap.Soap([shape, shape], CPU, 0.9)
            both.load_state_dict(state)
        early, late = torch.randn(2, 1024, generator=generator)
        late *= step > 4
        first, second = both.direction(torch.cat([late, early])).chunk(2)
        assert torch.allclose(second, alone.direction(early), atol=1e-3)
        assert first.any() == (step > 4)
