"""LLMFilter's System-as-Prompt: a few sentences on the task and the system."""

from filterfm_jax.systems.system import System

_ABOUT = {
    "tracking": "a target that moves in a plane at a slowly changing velocity",
    "pendulum": "a double pendulum, given by two angles and their angular velocities",
    "selkov": "two concentrations in Sel'kov's model of glycolysis",
    "oscillator": "a damped nonlinear oscillator in two variables",
    "hopf": "the normal form of a Hopf bifurcation, which circles towards a limit cycle",
    "lorenz96": "a chaotic ring of atmospheric variables, each carried along by its neighbours",
    "vl20": "two coupled rings, of winds and of temperatures, that exchange energy chaotically",
    "lorenz_uv40": "a ring of slow atmospheric variables, each of which drives four fast ones",
    "vanderpol64": "a ring of coupled van der Pol oscillators, positions first and then velocities",
    "rossler96": "a ring of coupled Rossler cells with three variables each",
    "duffing64": "a ring of coupled bistable oscillators, positions first and then velocities",
    "burgers64": "a viscous flow on a circle, whose waves steepen and then fade",
    "fhn64": "a ring of excitable cells, activations first and then recovery variables",
    "cubic100": "slowly wandering variables, each seen only through its cube",
}


def prompt_for(system: System) -> str:
    about = _ABOUT.get(system.name, f"a dynamical system called {system.name}")
    model = system.model
    return (
        f"Estimate the hidden state of {about}. It has {model.num_states} state variables and is "
        f"read by {model.num_channels} sensors every {system.dt:g} time units. Each step disturbs "
        f"the state with variance {system.process_var:g}, and each reading has noise of variance "
        f"{system.noise_var:g}. The readings follow, in blocks of 20 steps:"
    )
