# The step is eps / 4 by default, the papers' 2/255.
objective: {class_path: pgd, eps: 8/255, steps: 10}
