note: "Paper scale: the printed models and recipes, with our choices where a paper prints none, on all test images."
