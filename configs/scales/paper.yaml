note: "Paper scale: the printed models and recipes, on all test images."
