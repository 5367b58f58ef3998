unfreeze: {epochs_per_group: 1}
