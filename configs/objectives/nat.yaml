objective: {class_path: nat}
