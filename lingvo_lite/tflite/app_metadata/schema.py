"""The part of TFLite's `metadata_schema.fbs` that we use. All of it is in version 1.0.0."""

ENTRY_NAME = b"TFLITE_METADATA"
IDENTIFIER = b"M001"
VERSION = "1.0.0"

# The slot of each field, by table. A union takes two: first its type, and then its value.
SLOTS = {
    "ModelMetadata": {"name": 0, "subgraph_metadata": 3, "min_parser_version": 7},
    "SubGraphMetadata": {"input_tensor_metadata": 2, "output_tensor_metadata": 3},
    "TensorMetadata": {
        "name": 0,
        "content": 3,
        "process_units": 4,
        "stats": 5,
        "associated_files": 6,
    },
    "Content": {"content_properties_type": 0, "content_properties": 1},
    "FeatureProperties": {},
    "ImageProperties": {"color_space": 0},
    "ProcessUnit": {"options_type": 0, "options": 1},
    "NormalizationOptions": {"mean": 0, "std": 1},
    "Stats": {"max": 0, "min": 1},
    "AssociatedFile": {"name": 0, "type": 2},
}

# The values of the schema's unions and enums. Each takes one byte.
FEATURE_PROPERTIES, IMAGE_PROPERTIES = 1, 2
NORMALIZATION_OPTIONS = 1
RGB, GRAYSCALE = 1, 2
TENSOR_AXIS_LABELS, TENSOR_VALUE_LABELS = 2, 3
