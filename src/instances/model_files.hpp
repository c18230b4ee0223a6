#pragma once

// One shared copy of the readers and writers of model files.

#include <costate/models/model_file.hpp>

namespace costate {

extern template Model<float> load_model(const std::filesystem::path&);
extern template Model<double> load_model(const std::filesystem::path&);
extern template void save_model(const std::filesystem::path&, const Model<float>&);
extern template void save_model(const std::filesystem::path&, const Model<double>&);
extern template Flow<float> import_ffjord(const std::filesystem::path&, LayerType, Activation);
extern template Flow<double> import_ffjord(const std::filesystem::path&, LayerType, Activation);

}  // namespace costate
