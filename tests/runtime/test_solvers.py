from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize

from proxedge.errors import DivergenceError
from proxedge.runtime.linear.primitives import Diagonal
from proxedge.runtime.methods.admm import admm
from proxedge.runtime.methods.data_term import DataTerm, conjugate_gradients, descent, each
from proxedge.runtime.methods.pgd import pgd, pgd_step
from proxedge.runtime.methods.plug_and_play import Schedule
from proxedge.runtime.methods.tv import tv
from proxedge.runtime.models.prior import Prior
from proxedge.runtime.tuning import Tuning
from proxedge.runtime.units import HU
from tests.runtime.operators.battery import parallel
from tests.toys import HOST, TRACED, phantoms


def ct_problem(side=16, count=2):
    operator = parallel((side, side), 9, 3 * side // 2)
    data = operator.forward(HU.to_working(phantoms(count, side)))
    data += 0.05 * np.random.default_rng(0).standard_normal(data.shape, np.float32)
    return DataTerm.of(lambda: operator, data, 0.05)


def images(runs):
    return np.stack([run.image for run in runs])


def each_status(runs, key):
    return [run.status[key] for run in runs]


def dense_gram(operator):
    side = operator.image_shape[0]
    basis = np.eye(side**2, dtype=np.float32).reshape(-1, side, side)
    return operator.gram(basis).reshape(side**2, -1).astype(float) / operator.norm


def shrink(x, sigma):
    """The prox of ½·0.25·‖x‖²."""
    return x / 1.25


@pytest.mark.parametrize(
    ("solver", "options", "weight"),
    [(pgd, {"step": 0.8}, 0.25 / 0.8), (admm, {"rho": 1.5, "cg_steps": 3}, 0.25 * 1.5)],
)
def test_a_quadratic_prior_gives_the_closed_form(solver, options, weight):
    problem = ct_problem()
    runs = solver(problem, shrink, Schedule(1, 1, 200, 5, 1e-6), HOST, **options)
    system = dense_gram(problem.operator) + weight * np.eye(256)
    expected = np.linalg.solve(system, problem.target.reshape(2, -1).T).T
    np.testing.assert_allclose(images(runs).reshape(2, -1), expected, atol=1e-4)
    assert all(each_status(runs, "converged"))
    assert max(map(len, each_status(runs, "residuals"))) < 200


def test_the_step_limit_is_not_called_convergence():
    runs = pgd(ct_problem(), shrink, Schedule(1, 1, 3, 0, 1e-6), HOST, step=0.8)
    assert not any(each_status(runs, "converged"))
    assert np.shape(each_status(runs, "residuals")) == (2, 3)
    assert np.min(each_status(runs, "residuals")) > 1e-3


def test_the_traced_pgd_step_matches_numpy(lpn):
    problem = ct_problem(side=30)
    x = problem.start
    values = {"x": x, "before": 0.9 * x, "target": problem.target}
    values |= {"sigma": each([0.02, 0.05], x), "momentum": each(0.5, x), "floor": each(0, x)}
    loops = [
        engine.loop(pgd_step, problem.operator, Prior(lpn, (30, 30), engine), 0.9, **values)
        for engine in (HOST, TRACED)
    ]
    for loop in loops * 2:  # two steps each, so that state is carried over too
        loop.advance()
    assert np.abs(loops[0]["x"] - x).max() > 0.01
    np.testing.assert_allclose(loops[1]["x"], loops[0]["x"], atol=1e-5)
    np.testing.assert_allclose(loops[1]["change"], loops[0]["change"], rtol=1e-3)


def test_a_prior_that_gives_nan_names_the_iteration():
    answers = iter([1, 1, np.nan])
    with pytest.raises(DivergenceError, match="stopped being finite at iteration 3"):
        pgd(ct_problem(), lambda x, _: x * next(answers), Schedule(1, 1, 9, 0), HOST, step=0.9)


def test_a_wrong_adjoint_names_the_iteration():
    problem = ct_problem()
    problem.operator.gram = Diagonal(-1) @ problem.operator.gram
    with pytest.raises(DivergenceError, match=r"at iteration \d+"):
        admm(problem, shrink, Schedule(1, 1, 200, 0), HOST, rho=1.1, cg_steps=3)


@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e6])
def test_conjugate_gradients_at_any_scale(scale):
    problem = ct_problem()
    right = problem.target * np.float32(scale)
    expected = np.linalg.solve(dense_gram(problem.operator) + np.eye(256), right.reshape(2, -1).T)
    solved = conjugate_gradients(problem.operator, 1.0, right, 30)
    np.testing.assert_allclose(solved.reshape(2, -1), expected.T, atol=1e-5 * scale)


def test_tv_reaches_the_minimum_that_a_general_solver_finds():
    problem = ct_problem(side=8, count=1)
    gram, target = dense_gram(problem.operator), problem.target.ravel()

    def objective(x):
        image = x.reshape(8, 8)
        down, across = (
            np.diff(image, axis=0, append=image[-1:]),
            np.diff(image, append=image[:, -1:]),
        )
        return x @ gram @ x / 2 - target @ x + 0.01 * np.sqrt(down**2 + across**2 + 1e-9).sum()

    best = minimize(objective, problem.start.ravel(), bounds=[(0, None)] * 64, tol=1e-12)
    ours = images(tv(problem, 0.01, HOST, floor=0, steps=100, tolerance=0))
    assert ours.min() >= 0
    assert objective(ours.ravel().astype(float)) <= best.fun + 1e-4


@pytest.mark.parametrize(
    ("solver", "options"), [(pgd, {"step": 0.97}), (admm, {"rho": 1.03, "cg_steps": 6})]
)
def test_under_the_theorem_the_objective_never_rises_and_a_fixed_point_is_reached(
    lpn, solver, options
):
    problem, prior = ct_problem(), Prior(lpn, (16, 16), HOST)
    schedule = Schedule(0.05, 0.05, 3000, 0, 1e-6)
    runs = solver(problem, prior, schedule, HOST, potential=prior.potential, **options)
    assert all(each_status(runs, "converged"))
    for objective in each_status(runs, "objective"):
        assert objective[0] - objective[-1] > 0.01
        assert np.diff(objective[1:]).max() < 1e-5  # float32 rounding of ψ
    x, step = images(runs), options.get("step") or 1 / options["rho"]
    again = prior(x + step * descent(problem.operator, problem.target, x), each(0.05, x))
    np.testing.assert_allclose(again, x, atol=1e-4)


def test_a_step_past_the_theorem_s_limit_does_raise_the_objective(lpn):
    problem, prior = ct_problem(), Prior(lpn, (16, 16), HOST)
    schedule = Schedule(0.05, 0.05, 4, 0)
    runs = pgd(problem, prior, schedule, HOST, step=6, potential=prior.potential)
    assert np.diff(each_status(runs, "objective")).max() > 0.01


def test_the_floor_holds_only_during_the_warm_up():
    schedule, like = Schedule(1, 1, 5, 3, floor=0.0), np.zeros((1, 2, 2))
    held = [schedule.inputs(step, like)["floor"].item() == 0 for step in range(5)]
    assert held == [True, True, True, False, False]


def test_perturbed_data_have_noise_of_the_stated_level():
    problem = DataTerm.joined([replace(ct_problem(count=1), tuning=Tuning(mismatch=0))] * 200)
    streams = [np.random.default_rng(seed) for seed in range(200)]
    added = problem.perturbed(streams).target - problem.target
    data = 0.05 * streams[0].standard_normal((200, *problem.operator.data_shape), np.float32)
    assert added.std() == pytest.approx(
        DataTerm.of(lambda: problem.operator, data, 0).target.std(), 0.03
    )
