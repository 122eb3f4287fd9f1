"""Teach a model the classes in one folder and then those in another, label some images, and export the model.

python examples/teach.py FIRST_FOLDER SECOND_FOLDER IMAGES
"""

import sys

import cil_jax

first, second, images = sys.argv[1:]
for folder in (first, second):
    print("Learned", cil_jax.learn("my-model", folder)["learned"])

for result in cil_jax.predict("my-model", images):
    print(result["path"], result.get("error") or result["labels"])

cil_jax.export("my-model", "my-model.jax")
