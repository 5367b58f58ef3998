# As in both papers' tables: one step of eps from the clean image.
objective: {class_path: fgsm, eps: 8/255, random_start: false}
