import gguf


def write_gguf(path, tensors, describe=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    describe(writer)
    for name, (data, kind) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
