title: "Study: DeiT-T on a CPU, with and without ReiT"
notes:
  - Both rows start from one run of cifar10_deitt_cpu.yaml, and end with the epoch of cifar10_deitt_cpu_finish.yaml.
  - The paper's attacks are scored on one draw, and adaptive on fresh draws.
  - One seed, so the intervals cover the test images alone. A row "a - b" is their difference in points, paired by image.
  - DeepFool has no eps.
seeds: [0]
scales:
  pocket: &as_shipped
    note: "The experiments as shipped, and 200 test images."
    samples: 200
    batch_size: 100
    rules: []
    starts: [{config: ../experiments/cifar10_deitt_cpu}]
  paper: *as_shipped
rules:
  - {config: ../experiments/cifar10_deitt_cpu_finish, suite: reit}
  - {method: "*+reit", config: modifiers/reit}
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: adaptive, suite: adaptive, read: robust}
  - {name: AutoAttack, attacks: AutoAttack*, read: AutoAttack (torchattacks)}
  - {name: DeepFool, attacks: DeepFool, read: DeepFool}
rows:
  - {data: cifar10, model: deit_t, method: [cpu, cpu+reit, cpu+reit - cpu]}
