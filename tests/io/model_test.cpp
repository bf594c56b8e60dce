#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <cmath>
#include <csignal>

#include "files_fixture.hpp"
#include "io/replacement.hpp"

namespace oarlock::test {
namespace {

OARLOCK_TEST_ON_EACH_ISA(Version1);

// The file is never written again: every later release must read it so.
TEST_P(Version1, HoldsTheValuesThatItWasWrittenWith) {
  const Model model = load(VERSION_1_FILE, {.verify = true});
  ASSERT_EQ(model.entries().size(), 11);
  EXPECT_TRUE(holds(model.tensor("ids"), {1, -2, 3, 0x1p40}));
  for (const std::string name :
       {"f64", "f32", "bf16", "f16", "int8", "int8_groups", "int8_zero_points", "int4", "int4_zero_points"}) {
    Values expected;
    for (int o = 0; o < 19; ++o) {
      for (int i = 0; i < 21; ++i) {
        const int group = name.starts_with("int") && name != "int8" ? i / 8 : 0;
        const int zero_point = name.ends_with("points") ? (o + 2 * group) % 5 - 2 : 0;
        const int integer = ((5 * o + 3 * i + o * i) % 15 - 7) * (name.starts_with("int8") ? 17 : 1);
        expected.push_back(std::ldexp(integer - zero_point, -((o + group) % 3)));
      }
    }
    const PackedWeight weight = model.weight(name);
    EXPECT_TRUE(name.starts_with(name_of(weight.storage())));
    Tensor identity = Tensor::zeros(weight.dtype(), {21, 21});
    fill(1, View(identity.data(), weight.dtype(), {21}, {22}));
    Tensor y(weight.dtype(), {19, 21});
    linear(identity, weight, y.t(), {}, context);
    EXPECT_TRUE(holds(y, expected)) << name;
  }
}

TEST_F(Files, WeightsAndTensorsComeBackMappedOrRead) {
  const PackedWeight narrow = pack(matrix, {Storage::int4});
  const PackedWeight empty = pack(Tensor(DType::f32, {5, 0}), {Storage::int8});
  const Tensor bytes = tensor_of(DType::u8, {3}, {1, 2, 3});
  const Tensor scalar = tensor_of(DType::f64, {}, {2.5});
  const std::string odd_name = "a \"name\"\n\\é";
  save(path,
       {{"w", packed}, {odd_name, narrow}, {"", empty}, {"bytes", bytes}, {"s", scalar}, {"t", matrix.t()}},
       {{"note", "{\"x\"}"}});
  for (const std::optional<bool> map : {std::optional<bool>(), {true}, {false}}) {
    const Model model = load(path, {.map = map, .verify = true});
    EXPECT_EQ(model.metadata(), (Metadata{{"note", "{\"x\"}"}}));
    EXPECT_EQ(model.weight(odd_name).layout(), narrow.layout());
    EXPECT_TRUE(std::ranges::equal(model.weight(odd_name).bytes(), narrow.bytes()));
    EXPECT_EQ(model.weight("").shape(), Dims(5, 0));
    EXPECT_TRUE(same_bits(model.read("w"), matrix));
    EXPECT_TRUE(same_bits(model.tensor("t"), matrix.t()));
    EXPECT_TRUE(same_bits(model.read("bytes"), bytes));
    EXPECT_TRUE(same_bits(model.tensor("s"), scalar));
    for (const ModelEntry& entry : model.entries()) {
      const void* used =
          entry.layout ? model.weight(entry.name).bytes().data() : model.tensor(entry.name).data();
      EXPECT_EQ(used, entry.bytes.data()) << "there is one copy";
      EXPECT_TRUE(!entry.layout || reinterpret_cast<std::uintptr_t>(used) % 64 == 0);
    }
  }
}

TEST_F(Files, AWeightOutlivesItsModelAndTheFilesReplacement) {
  save(path, {{"w", packed}});
  fs::permissions(path, fs::perms::owner_read | fs::perms::owner_write);
  PackedWeight weight = load(path).weight("w");
  save(path, {});
  EXPECT_TRUE(load(path).entries().empty());
  EXPECT_EQ(fs::status(path).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  EXPECT_TRUE(same_bits(unpacked(weight), matrix));
  EXPECT_TRUE(refuses(ErrorCode::read_only, "clone", [&] { repack(matrix, weight); }));
}

TEST_F(Files, ATensorThatIsNotAlignedIsCopiedOnce) {
  const std::string header = R"({"t":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}} )";
  ASSERT_EQ(header.size() % 2, 1);
  std::ofstream(path) << static_cast<char>(header.size()) << std::string(7, '\0') << header
                      << std::string("\0\0\x20\x40", 4);
  const Model model = load(path);
  EXPECT_TRUE(holds(model.tensor("t"), {2.5}));
  EXPECT_EQ(model.tensor("t").data(), model.tensor("t").data());
  EXPECT_TRUE(refuses(ErrorCode::unsupported, "no checksums", [&] { load(path, {.verify = true}); }));
}

TEST_F(Files, EveryCutIsRefused) {
  const Tensor small = random_tensor(DType::f32, {2, 3}, 1);
  const PackedWeight weight = pack(small);
  save(path, {{"w", weight}, {"t", small}});
  for (auto size = fs::file_size(path) - 1; size > 0; --size) {
    fs::resize_file(path, size);
    ASSERT_TRUE(refuses(ErrorCode::bad_file, "cut off", [&] { load(path, {.map = size % 2 == 0}); })) << size;
  }
}

TEST_F(Files, WrongCallsAreRefusedAndLeaveNothing) {
  const Tensor complex(DType::c128, {1});
  const auto refuses_to_save = [&](ErrorCode code, const char* words, const std::vector<SaveItem>& items,
                                   const Metadata& metadata = {}) {
    return refuses(code, words, [&] { save(path, items, metadata); });
  };
  EXPECT_TRUE(refuses_to_save(ErrorCode::invalid_argument, "twice", {{"a", packed}, {"a", matrix}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::invalid_argument, "reserved", {{"__metadata__", packed}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::invalid_argument, "reserved", {}, {{"oarlock", ""}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::invalid_argument, "UTF-8", {{"\xff", packed}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::invalid_argument, "not given", {{"a", ConstView()}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::unsupported, "c128", {{"a", complex}}));
  EXPECT_TRUE(refuses_to_save(ErrorCode::place_mismatch, "cuda",
                              {{"a", view(matrix.data<float>(), {1}, Place::cuda())}}));
  EXPECT_TRUE(refuses(ErrorCode::io, "No such file", [&] { save(folder / "none" / "a", {}); }));
  EXPECT_EQ(files_in_folder(), 0);

  ASSERT_EQ(mkfifo(other_path.c_str(), 0600), 0);
  EXPECT_TRUE(refuses(ErrorCode::io, "not a regular file", [&] { save(other_path, {}); }));
  EXPECT_TRUE(refuses(ErrorCode::io, "not a regular file", [&] { load(other_path); }));

  save(path, {{"w", packed}, {"t", matrix}});
  const Model model = load(path);
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "no tensor \"x\"", [&] { model.weight("x"); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "plain tensor", [&] { model.weight("t"); }));
  EXPECT_TRUE(refuses(ErrorCode::type_mismatch, "packed weight", [&] { model.tensor("w"); }));
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "no tensor", [&] { Model().read("x"); }));
}

TEST_F(Files, AFullDiskOrAKillLeavesTheOldFileWhole) {
  save(path, {});
  const std::string before = contents_of(path);
  const auto save_with_little_room = [&] {
    const rlimit limit{4096, 4096};
    setrlimit(RLIMIT_FSIZE, &limit);
    return static_cast<bool>(refuses(ErrorCode::io, "cannot write", [&] { save(path, {{"w", packed}}); }));
  };
  EXPECT_TRUE(succeeds_in_child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    return save_with_little_room();
  }));
  EXPECT_EQ(files_in_folder(), 1);
  EXPECT_FALSE(succeeds_in_child([&] {
    const rlimit no_core{0, 0};
    setrlimit(RLIMIT_CORE, &no_core);
    std::signal(SIGXFSZ, SIG_DFL);
    return save_with_little_room();
  }));
  EXPECT_EQ(contents_of(path), before);
  EXPECT_EQ(files_in_folder(), 1);
}

TEST_F(Files, OnlyTheHiddenFilesOfDeadWritersAreRemoved) {
  for (const char* name : {".oarlock-dead.tmp", ".oarlock-living.tmp", ".oarlock-new.tmp", "other.tmp"}) {
    std::ofstream(folder / name) << "unfinished";
    if (name != std::string(".oarlock-new.tmp"))
      fs::last_write_time(folder / name, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  const io::Descriptor living(open((folder / ".oarlock-living.tmp").c_str(), O_WRONLY));
  ASSERT_EQ(flock(living.number(), LOCK_EX), 0);
  io::remove_abandoned_files(folder);
  EXPECT_FALSE(fs::exists(folder / ".oarlock-dead.tmp"));
  EXPECT_EQ(files_in_folder(), 3);
}

TEST_F(Files, PackingInSlabsGivesTheFileThatPackAndSaveGive) {
  const Tensor tall = random_tensor(DType::f32, {301, 1000}, 2);
  save(path, {{"w", tall}, {"t", matrix}, {"already", packed}});
  const std::string expected_path = folder / "expected";
  for (const Storage storage : {Storage::exact, Storage::f64, Storage::f16, Storage::int8, Storage::int4}) {
    double error = -1;
    pack_model(load(path), other_path, {{"w", {{storage}, true}}}, [&](const PackProgress& progress) {
      if (progress.layout) error = progress.relative_error;
    });
    const PackedWeight whole = pack(tall.t(), {storage});
    save(expected_path, {{"w", whole}, {"t", matrix}, {"already", packed}});
    EXPECT_TRUE(contents_of(other_path) == contents_of(expected_path)) << name_of(storage);
    EXPECT_EQ(error == 0, storage <= Storage::f64);
  }
}

TEST_F(Files, PackingThatIsGivenUpLeavesNothing) {
  save(path, {{"t", matrix}});
  EXPECT_THROW(pack_model(load(path), other_path, {}, [](const PackProgress&) { throw std::bad_cast(); }),
               std::bad_cast);
  EXPECT_TRUE(refuses(ErrorCode::out_of_range, "no tensor", [&] {
    pack_model(load(path), other_path, {{"x", {}}});
  }));
  EXPECT_TRUE(
      refuses(ErrorCode::invalid_argument, "being packed", [&] { pack_model(load(folder), path, {}); }));
  EXPECT_EQ(files_in_folder(), 1);
}

}  // namespace
}  // namespace oarlock::test
