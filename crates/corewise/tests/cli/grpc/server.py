"""shop.proto on grpcio, with reflection in its older version. Its argument is a port or `tls`. It prints its port."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2

SHOP = """
name: "shop.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
message_type { name: "Order"
  field { name: "id" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
  field { name: "customer" number: 2 type: TYPE_STRING label: LABEL_OPTIONAL }
  field { name: "placed" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" label: LABEL_OPTIONAL } }
service { name: "Orders"
  method { name: "Get" input_type: ".shop.Order" output_type: ".shop.Order" }
  method { name: "Watch" input_type: ".shop.Order" output_type: ".shop.Order" server_streaming: true } }
"""
shop = text_format.Parse(SHOP, descriptor_pb2.FileDescriptorProto()).SerializeToString()
pool = descriptor_pool.Default()
pool.AddSerializedFile(shop)
Order = message_factory.MessageFactory(pool).GetPrototype(pool.FindMessageTypeByName("shop.Order"))


def get(order, context):
    if order.id == 404:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such order")
    return Order(id=order.id + 1, customer=dict(context.invocation_metadata()).get("customer", order.customer))


def watch(order, context):
    """Sends as many messages as the id says, and then fails if the order has a customer."""
    for index in range(order.id):
        yield Order(id=index)
        time.sleep(0.02)
    if order.customer:
        context.abort(grpc.StatusCode.UNAVAILABLE, "going down")


def field(number, value):
    length = [len(value)] if len(value) < 128 else [len(value) % 128 + 128, len(value) // 128]
    return bytes([number << 3 | 2, *length]) + value


def reflect(requests, context):
    """Gives one file at a time, so that the client has to ask for the import."""
    for request in requests:
        files = {3: timestamp_pb2.DESCRIPTOR.serialized_pb, 4: shop}
        number = request[0] >> 3
        yield field(4, field(1, files[number])) if number in files else field(6, field(1, field(1, b"shop.Orders")))


codec = Order.FromString, Order.SerializeToString
orders = {"Get": grpc.unary_unary_rpc_method_handler(get, *codec)}
orders["Watch"] = grpc.unary_stream_rpc_method_handler(watch, *codec)
reflection = {"ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(reflect)}
services = {"shop.Orders": orders, "grpc.reflection.v1alpha.ServerReflection": reflection}
server = grpc.server(ThreadPoolExecutor(32), [grpc.method_handlers_generic_handler(*it) for it in services.items()])
if sys.argv[1] == "tls":
    pair = open("key.pem", "rb").read(), open("cert.pem", "rb").read()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
else:
    port = server.add_insecure_port(f"127.0.0.1:{sys.argv[1]}")
server.start()
print(port, flush=True)
server.wait_for_termination()
