"""The paper's own figures, which `experiments.summary` prints beside ours."""

TABLE_1 = {
    "paper_oracle": {
        "tracking": "0.968",
        "pendulum": "0.0840",
        "selkov": "0.0155",
        "oscillator": "0.0166",
        "hopf": "0.0156",
        "lorenz96": "1.17",
        "vl20": "0.531",
        "lorenz_uv40": "0.122",
        "vanderpol64": "0.0683",
        "rossler96": "0.0584",
        "duffing64": "0.0224",
        "burgers64": "0.0203",
        "fhn64": "0.0185",
        "cubic100": "0.141",
    },
    "enkf_paper": {
        "tracking": "1.78",
        "pendulum": "0.0822",
        "selkov": "0.0165",
        "oscillator": "0.0170",
        "hopf": "0.0164",
        "lorenz96": "5.31",
        "vl20": "1.48",
        "lorenz_uv40": "0.321",
        "vanderpol64": "0.135",
        "rossler96": "0.182",
        "duffing64": "0.0446",
        "burgers64": "0.0308",
        "fhn64": "0.0341",
        "cubic100": "0.150",
    },
    "mestimator": {
        "tracking": "2.74",
        "pendulum": "0.223",
        "lorenz96": "2.66",
        "vanderpol64": "0.267",
    },
    "rstatenet": {
        "tracking": "17.9",
        "pendulum": "0.224",
        "lorenz96": "3.40",
        "vanderpol64": "0.224",
    },
    "protran": {
        "tracking": "1.59",
        "pendulum": "0.110",
        "lorenz96": "2.57",
        "vanderpol64": "0.297",
    },
    "kalmannet": {"tracking": "17.7", "pendulum": "0.146"},
    "rnnyyf": {"tracking": "18.8", "pendulum": "2.19", "lorenz96": "5.17", "vanderpol64": "0.716"},
    "fmukf": {"tracking": "1.26", "pendulum": "0.132", "lorenz96": "1.33", "vanderpol64": "0.142"},
    "llmfilter_windows": {
        "tracking": "1.99",
        "pendulum": "0.0891",
        "lorenz96": "2.05",
        "vanderpol64": "0.341",
    },
}
"""RMSE, by method and system."""
TABLE_1_AVERAGE = {"paper_oracle": "0.232", "enkf_paper": "0.686"}
INCOMPARABLE = ("rossler96", "duffing64", "burgers64", "fhn64")
"""The paper's data for these seem not to follow its Table 3; see docs/data.md."""
TABLE_5 = {
    "14 systems": {"paper_oracle": "0.145", "enkf_paper": "7.61", "particle_paper": "4.03"},
    "4 systems": {
        "paper_oracle": "0.122",
        "enkf_paper": "5.01",
        "particle_paper": "2.59",
        "fmukf": "9.04",
        "llmfilter_windows": "4.72",
    },
}
"""Mean milliseconds per step, on an A800. The 4 systems are those with learned baselines here."""
