title: "Lightweight, Table 6: seconds to load an epoch of CIFAR-10 at 256 px"
notes:
  - Each figure is the median of five rounds over a sample of the images, scaled to an epoch. Run nothing else meanwhile.
  - Without --data.root the pixels are random. The published seconds are of another machine, so compare the shares.
rules:
  - {job: loaders}
columns:
  - {name: DALI, read: "{method} dali", unit: number}
  - {name: torchvision, read: "{method} torchvision", unit: number}
  - {name: "DALI's share, %", read: "{method} dali share", unit: number}
  - {name: torch back end, read: "{method} torch", unit: number}
  - {name: "Its share, %", read: "{method} torch share", unit: number}
rows:
  - {data: cifar10, model: "", method: train, published: [1.101404, 26.181577, 4.21]}
  - {data: cifar10, model: "", method: test, published: [0.134144, 2.385551, 5.62]}
  - {data: cifar10, model: "", method: total, published: [1.235548, 28.567127, 4.32]}
