"""Getting a model off the training machine: ONNX, torch.export, its own library's form, and the phone app."""
