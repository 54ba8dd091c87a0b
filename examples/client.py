"""Ask a TF Serving server that holds saved_models/digits to explain a digit: docs/serving.md."""

import argparse
import json
import urllib.request

import data
import numpy as np


def request_rest(address: str, x: np.ndarray) -> dict[str, np.ndarray]:
    body = json.dumps({"signature_name": "explain", "inputs": {"x": x.tolist()}})
    url = f"http://{address}/v1/models/digits:predict"
    with urllib.request.urlopen(url, body.encode(), timeout=30) as response:
        return {name: np.array(value) for name, value in json.load(response)["outputs"].items()}


def request_grpc(address: str, x: np.ndarray) -> dict[str, np.ndarray]:
    import grpc
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    request = predict_pb2.PredictRequest(
        model_spec={"name": "digits", "signature_name": "explain"},
        inputs={"x": tf.make_tensor_proto(x, tf.float32)},
    )
    with grpc.insecure_channel(address) as channel:
        reply = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 30)
    return {name: tf.make_ndarray(tensor) for name, tensor in reply.outputs.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address", help="such as localhost:8501, or localhost:8500 with --grpc")
    parser.add_argument("--grpc", action="store_true")
    args = parser.parse_args(argv)
    _, (x, y), _ = data.load_bundled_digits()
    outputs = (request_grpc if args.grpc else request_rest)(args.address, x[:1].astype("float32"))
    for line in outputs["mask"][0, ..., 0]:
        print("".join("##" if selected else " ." for selected in line))
    print(f"Predicted {outputs['predictions'][0].argmax()}; the label is {y[0]}.")


if __name__ == "__main__":
    main()
