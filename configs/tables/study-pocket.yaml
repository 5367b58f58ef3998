title: "Study: what do 20 minutes of 2 CPU cores buy?"
notes:
  - Means of three seeds. A row "a - b" is their difference in points, paired by seed and by image.
  - The plain pocket recipe is stretched to take as long as the best one.
seeds: [0, 1, 2]
scales:
  pocket: &as_shipped {note: "The experiments as shipped, and 1,000 test images.", samples: 1000, rules: []}
  paper: *as_shipped
rules:
  - {method: plain, config: ../experiments/cifar10_pocket, set: {trainer.max_epochs: 60}}
  - {method: best, config: ../experiments/cifar10_pocket_best}
columns:
  - {name: Clean, suite: adaptive, read: clean}
  - {name: PGD-10, suite: quick, read: robust}
  - {name: adaptive, suite: adaptive, read: robust}
rows:
  - {data: cifar10, model: pocket_vit, method: [plain, best, best - plain]}
